"""S3 and web servers on loopback, which record their requests and misbehave on demand."""

import gzip
import logging
import threading
import uuid
from contextlib import ExitStack
from typing import NamedTuple

from werkzeug import Request, Response
from werkzeug.serving import make_server

KEY, SECRET = "mock-key-id", "mock-secret-9f3a"


class Served(NamedTuple):
    method: str
    path: str
    status: int
    nbytes: int


class Server(ExitStack):
    """`intercept(request)` may return a reply in place of the real one."""

    def __init__(self):
        super().__init__()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.log, self.intercept = [], lambda request: None
        self.endpoint = self.serve(self._recorded)

    def serve(self, application):
        server = make_server("127.0.0.1", 0, application, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(server.shutdown)
        return f"http://127.0.0.1:{server.port}"

    def _recorded(self, environ, start_response):
        request = Request(environ)
        reply = self.intercept(request) or self.reply(request)
        nbytes = 0 if request.method == "HEAD" else len(reply.get_data())
        self.log.append(Served(request.method, request.path, reply.status_code, nbytes))
        return reply(environ, start_response)

    @property
    def bytes_sent(self):
        return sum(served.nbytes for served in self.log)


def s3_error(status, code):
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return Response(body, status, mimetype="application/xml")


class Bucket(Server):
    """`boto` reaches the same objects through another port, where nothing is recorded."""

    def __init__(self):
        import boto3
        from moto.server import create_backend_app

        super().__init__()
        self.moto = create_backend_app("s3")
        self.name, self._contents = f"bucket-{uuid.uuid4().hex}", {}
        self.boto = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.serve(self.moto),
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
        )
        self.boto.create_bucket(Bucket=self.name)
        self.options = {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": self.endpoint,
            "client_kwargs": {"region_name": "us-east-1"},
            "config_kwargs": {"retries": {"total_max_attempts": 2}},
        }

    def reply(self, request):
        return Response.from_app(self.moto, request.environ, buffered=True)

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, content):
        self.boto.put_object(Bucket=self.name, Key=key, Body=content)

    def upload(self, path, key):
        for file in [path] if path.is_file() else filter(type(path).is_file, path.rglob("*")):
            self.put(f"{key}/{file.relative_to(path)}".removesuffix("/."), file.read_bytes())

    def objects(self):
        listed = self.boto.list_objects_v2(Bucket=self.name).get("Contents", [])
        for entry in listed:
            if entry["ETag"] not in self._contents:
                body = self.boto.get_object(Bucket=self.name, Key=entry["Key"])["Body"]
                self._contents[entry["ETag"]] = body.read()
        return {entry["Key"]: self._contents[entry["ETag"]] for entry in listed}

    def limit_to(self, prefix):
        """Answer as AWS does under a policy for objects and listings that start with `prefix`."""

        def intercept(request):
            key = request.path.removeprefix(f"/{self.name}").lstrip("/")
            if key and request.method in ("GET", "HEAD"):
                # Only those who may list the whole bucket are told that a key is missing.
                reply = self.reply(request)
                if key.startswith(prefix) and reply.status_code != 404:
                    return reply
            elif "delete" in request.args or (key or request.args.get("prefix", "")).startswith(
                prefix
            ):
                return None
            return s3_error(403, "AccessDenied")

        self.intercept = intercept


class Website(Server):
    """Its `style` is "plain", "no ranges", "gzip if allowed" or "always gzip"."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.style, self.token, self.options = folder, "plain", None, None

    def url(self, name):
        return f"{self.endpoint}/{name}" + (f"?token={self.token}" if self.token else "")

    def reply(self, request):
        path = self.folder / request.path.lstrip("/")
        if request.args.get("token") != self.token:
            return Response(status=403)
        if not path.is_file():
            return Response(status=404)
        content, headers = path.read_bytes(), {}
        is_allowed = self.style == "gzip if allowed" and "gzip" in request.accept_encodings
        if is_allowed or self.style == "always gzip":
            content, headers = gzip.compress(content), {"Content-Encoding": "gzip"}
        reply = Response(content, headers=headers, mimetype="application/octet-stream")
        if self.style == "no ranges":
            return reply
        return reply.make_conditional(request, accept_ranges=True, complete_length=len(content))

"""The native store: a folder of Arrow IPC files and a manifest. docs/store.md gives the format."""

"""Components by Rem's union-find, in which a node's parent is never above it."""

from dsparse_blocks.kernels.base.jit import Array, at, kernel


@kernel
def label_components(indptr: Array, indices: Array, work_parents: Array, out: Array) -> None:
    """out[v] = how many components have a lower first node than that of v.

    `work_parents` starts as 0, 1, 2, ...
    """
    for u in range(len(out)):
        for p in range(at(indptr[u]), at(indptr[u + 1])):
            x, y = at(u), at(indices[p])
            while work_parents[x] != work_parents[y]:
                if work_parents[x] < work_parents[y]:
                    x, y = y, x
                # Splice x into the other tree and climb. If x was a root, both now agree.
                parent = at(work_parents[x])
                work_parents[x] = work_parents[y]
                x = parent
    count = 0
    for v in range(len(out)):
        is_root = work_parents[v] == v
        out[v] = count if is_root else out[at(work_parents[v])]
        count += is_root

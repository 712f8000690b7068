"""Pooling active sites. Row o lists those under output o, whose window covers covered[o] sites.

Padding is not counted. Sites that are not listed hold `fill`, a value for each channel.
"""

from dsparse_blocks.kernels.base.jit import Array, at, kernel


@kernel
def max_sites(
    indptr: Array, sites: Array, features: Array, covered: Array, fill: Array, out: Array
) -> None:
    """out[o, c] = the max of out[o, c] and the window's cells, or NaN if any is NaN."""
    for o in range(len(out)):
        listed = indptr[o + 1] - indptr[o]
        for p in range(listed + (listed < covered[o])):
            row = features[at(sites[indptr[o] + p])] if p < listed else fill
            for c in range(at(out.shape[1])):
                value, best = row[c], out[o, c]
                out[o, c] = value if (value > best) | (value != value) else best


@kernel
def sum_sites(
    indptr: Array, sites: Array, features: Array, covered: Array, fill: Array, out: Array
) -> None:
    """out[o, c] += the sum of the window's cells."""
    for o in range(len(out)):
        for p in range(indptr[o], indptr[o + 1]):
            j = at(sites[p])
            for c in range(at(out.shape[1])):
                out[o, c] += features[j, c]
        unlisted = covered[o] - (indptr[o + 1] - indptr[o])
        if unlisted:
            for c in range(at(out.shape[1])):
                out[o, c] += unlisted * fill[c]


@kernel
def max_gradient(
    indptr: Array, sites: Array, features: Array, maxima: Array, gradient: Array, out: Array
) -> None:
    """out[j, c] += gradient[o, c], for the first j in row o that holds maxima[o, c] or NaN."""
    for o in range(len(maxima)):
        for c in range(at(out.shape[1])):
            for p in range(indptr[o], indptr[o + 1]):
                value = features[at(sites[at(p)]), c]
                if (value == maxima[o, c]) | (value != value):
                    out[at(sites[at(p)]), c] += gradient[o, c]
                    break

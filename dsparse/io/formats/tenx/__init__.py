"""The count matrices of 10x Genomics' Cell Ranger, as cells by genes.

It imports nothing, since `import dsparse` loads `names`, and the reader would bring in pandas.
"""

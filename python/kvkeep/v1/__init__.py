"""The messages of proto/, committed so that pip needs no compiler.

After a change there, run this in the repository's root:

    protoc -I proto --python_out=python --pyi_out=python proto/kvkeep/v1/*.proto
"""

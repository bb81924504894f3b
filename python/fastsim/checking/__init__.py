"""Runs the original and a candidate in onnxruntime, on the same inputs, and compares their outputs.

`signature`, `sizes`, `data` and `search` find inputs; `stages` and `session` run; `comparison` judges;
`verdict` ties them to a job.
"""

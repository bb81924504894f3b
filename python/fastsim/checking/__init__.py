"""Runs the original and a candidate in onnxruntime, on the same inputs, and compares their outputs.

`signature`, `sizes`, `data` and `search` find inputs; `stages` and `session` run; `reference` judges, by `comparison`,
`noise` and `drift`, and adds `remarks`; `verdict` ties that to a job, and finds the cause of a NaN with `overflow`.
"""

"""Runs the original and a candidate in onnxruntime, on the same inputs, and compares their outputs.

`signature`, `sizes`, `data` and `search` find inputs; `stages`, `session` and `hoisting` run; `reference` judges, by
`comparison`, `noise` and `drift`, and adds `remarks`; `verdict` ties that to a job, and traces a NaN with `overflow`.
"""

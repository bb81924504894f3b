"""Models in and out: opening them, walking a `ModelProto`, and saving without harm to anything else."""

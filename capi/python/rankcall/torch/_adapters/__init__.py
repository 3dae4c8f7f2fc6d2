"""What the adapters for accelerate, Lightning and Hugging Face's Trainer are made of.

epoch_guard      a Guard for a loop over epochs and batches that a framework runs
place            the place in the data, and returning to it; `loaders` knows a loader's own state
modes            what modules hold outside their `state_dict`
glue             small tools for reaching into a framework
accelerator      the set-ups of accelerate that can be resumed
trainer_state    the progress of Hugging Face's Trainer
lightning_files  the names of Lightning's own checkpoints
lightning_state  the progress of Lightning's Trainer; `lightning_metrics` has what was logged
"""

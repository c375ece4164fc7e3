"""RETURNN's dataset protocol (`init_seq_order`, `load_seqs`, `get_data`), in both directions.

`view` puts it in front of our datasets. `stream` and `map_source` turn users' classes into ours.
"""

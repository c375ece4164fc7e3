"""The small helpers that configs import from `returnn.util`, `returnn.log` and `returnn.tf.util.data`."""

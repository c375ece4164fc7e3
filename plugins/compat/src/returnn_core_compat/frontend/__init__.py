"""The private helpers and backend classes of `returnn.frontend`, over the public `rf`."""

"""Reading the files that users write, and publishing the ones that we write."""

"""The dialect of the MiniReturnn fork, translated into the engine's own keys and callbacks."""

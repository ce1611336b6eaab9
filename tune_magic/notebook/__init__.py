"""The magics and the cell compiler."""

"""How results and progress look. A view turns a result into blocks, which a terminal prints and a notebook draws."""

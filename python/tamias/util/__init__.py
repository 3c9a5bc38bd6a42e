"""Where PyFlink has its exceptions."""

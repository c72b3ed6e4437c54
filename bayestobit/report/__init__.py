"""Tables, text and plots."""

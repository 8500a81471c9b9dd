"""The 2013 New York flights, delivered as one vendor file a day."""

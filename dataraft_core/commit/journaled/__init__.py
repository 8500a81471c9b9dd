"""The commit of a product whose first port is no lake. A journal keeps its rows, and a ledger its order."""

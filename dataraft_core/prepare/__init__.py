"""Reading, transforming and checking one delivery. Nothing here touches a port."""

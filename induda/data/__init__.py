"""Reading images: from folders, archives, lists and tables to stored pixels."""

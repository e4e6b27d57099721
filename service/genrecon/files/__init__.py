"""Arrays, tables and pictures as labs save them. The library of each format loads when it is used."""

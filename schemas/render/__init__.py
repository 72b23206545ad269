"""What is generated from the declarations of record kinds and losses."""

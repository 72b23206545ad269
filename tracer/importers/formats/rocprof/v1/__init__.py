"""Legacy rocprof v1's JSON trace, and the SQLite file that it is made from: an importer each."""

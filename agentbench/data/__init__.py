"""Users' files and published data: reading records from any packing and format, downloading, and the cache."""

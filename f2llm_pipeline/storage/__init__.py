"""Where bytes are: local files, the Hub, the embedded sample, and built folders' manifests."""

"""What every stage uses: errors, arrays, hashing, the cache and calls to the Hub."""

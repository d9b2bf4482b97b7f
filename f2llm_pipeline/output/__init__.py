"""Where rows go: files, dataset folders and the Hub."""

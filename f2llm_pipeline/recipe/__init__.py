"""Options, presets and each schema's traits. Nothing here imports Arrow, so --help is instant."""

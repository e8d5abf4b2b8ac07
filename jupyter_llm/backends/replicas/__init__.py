"""One model that stands on several copies: workers on this machine's cards, or remote servers."""

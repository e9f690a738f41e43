"""Training and evaluation against an rcrl service."""

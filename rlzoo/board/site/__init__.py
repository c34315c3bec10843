"""A leaderboard's pages."""

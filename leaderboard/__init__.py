"""The published results and the pages made from them, installed as `rlzoo.leaderboard`."""

"""What every other folder shares: errors, usage, and the neutral forms of chats and token calls."""

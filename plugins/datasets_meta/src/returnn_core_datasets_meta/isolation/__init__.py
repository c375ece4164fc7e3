"""Users' data callbacks behave as in a process of their own. Those that would notice a thread are given one."""

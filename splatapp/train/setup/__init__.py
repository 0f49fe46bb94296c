"""From options to a trainer that is ready for its first step, in a new run or a resumed one."""

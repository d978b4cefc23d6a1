"""One module for each op or family: its schemas, checks and rules, and its public function."""

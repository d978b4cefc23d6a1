"""One module for each op or family: its schemas, checks and rules, its public function and its sample inputs."""

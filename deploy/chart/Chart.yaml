apiVersion: v2
name: dueline
description: Dueline's servers, on SQLite or PostgreSQL, and their workers
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"

"""Reads the schedules of cron and Celery beat, for `dueline jobs import`."""

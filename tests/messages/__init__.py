"""The tests that look at messages: queues, headers, copies, receipts, and what Celery is told."""

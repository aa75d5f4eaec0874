"""Spans, through the OpenTelemetry SDK. Nothing here is imported unless tracing is on.

The event loop starts a span (`tracing`), and queues it with the request's bytes when the request ends.
A thread takes it from the queue (`export_queue`), adds its attributes, ends it (`writer`) and sends it.
"""

import os
import signal

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Background jobs ignore Ctrl-C and `nohup` ignores SIGHUP, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

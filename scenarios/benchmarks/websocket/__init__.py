"""The WebSocket server beside a plain one on `websockets`. Linux only, since it reads /proc."""

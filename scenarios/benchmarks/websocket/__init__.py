"""The WebSocket server beside LangChain and two plain servers. Linux only, since it reads /proc."""

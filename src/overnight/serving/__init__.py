"""`serve`: a chat page and OpenAI's API, on Starlette and uvicorn."""

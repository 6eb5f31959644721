"""One small module a command. Heavy imports stay inside functions, so that help is instant."""

"""What a fit returns: its quantities, summary and inference."""

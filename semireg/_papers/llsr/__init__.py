"""Local linear semi-supervised regression (Rwebangira and Lafferty, 2009). Start at `objective`."""

"""The Jupyter Server routes behind the JupyterLab extension. Only `routes` needs Jupyter to be installed."""

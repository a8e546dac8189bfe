"""From probe tables to summary.json, figures and one HTML page. Nothing here touches a model."""

"""WebShop: searching a shop and buying the product that an instruction describes."""

"""Stops, resumes and tasks: the book that holds them, and their delivery to robots."""

from nori_bus.node.orders.book import OrderBook as OrderBook
from nori_bus.node.orders.delivery import Delivery as Delivery

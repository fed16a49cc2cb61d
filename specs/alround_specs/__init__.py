"""The ALRound and ALCampaign resources, with few dependencies so that validation starts quickly."""
